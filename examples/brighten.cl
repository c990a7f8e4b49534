// Straight-line code. 63 and 4.0 are inline constants; 1000 and 0.3 need a literal.
float brighten(unsigned pixel) {
  return (float)((pixel & 63) + 1000) * 0.3f + 4.0f;
}
