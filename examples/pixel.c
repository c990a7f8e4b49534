// Looks up the weight of the last channel in a row that is brighter than a limit.

long weight(const unsigned char *row, long length, unsigned limit, const long *weights) {
  unsigned last = 0;
  for (long column = 0; column < length; column++)
    if (row[column] > limit) last = row[column];
  return weights[last];
}
