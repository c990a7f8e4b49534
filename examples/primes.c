// Prints the primes below 50, by the sieve of Eratosthenes.

#include <stdio.h>

int main(void) {
  char is_composite[50] = {0};
  for (int number = 2; number < 50; number++) {
    if (is_composite[number]) continue;
    printf("%d ", number);
    for (int multiple = number * number; multiple < 50; multiple += number) is_composite[multiple] = 1;
  }
  puts("");
}
