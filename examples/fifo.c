// Each read of `fifo` takes one word from a device.

unsigned long scaled(unsigned long value, unsigned long gain) { return (value ^ gain) * 3; }

unsigned long next_sample(volatile unsigned long *fifo, unsigned long bias, unsigned long mask, unsigned long *out) {
    unsigned long sum = *fifo + bias;
    out[0] = sum & mask;
    out[1] = sum ^ bias;
    return sum | 1;
}
