void blur_and_tone(const float* in, float* out, int side);
