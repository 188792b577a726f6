// Activations for results that are rounded to float16. Each is within a hundredth of a half's last place, and gives what
// its full formula does for NaN and the infinities.

#if HAS_SM80  // one instruction each, good to 22 bits. OpenCL's own `native_` functions promise no accuracy.
INLINE float rough_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float rough_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
#else
#define rough_exp2 exp2
#define rough_reciprocal(x) (1 / (x))
#endif

INLINE float quick_exp(float x) { return rough_exp2(x * M_LOG2E_F); }
INLINE float quick_sigmoid(float x) { return rough_reciprocal(rough_exp2(x * -M_LOG2E_F) + 1); }
INLINE float quick_silu(float x) { return x * quick_sigmoid(x); }
INLINE float quick_tanh_plus_one(float x) { return rough_reciprocal(rough_exp2(x * (-2 * M_LOG2E_F)) * 0.5f + 0.5f); }
INLINE float quick_hard_swish(float x) { return x * fmin(fmax((x + 3) * (1.0f / 6), 0.0f), 1.0f); }

// The polynomial is a minimax fit of the logarithm of the normal distribution's tail up to 6, and keeps falling after.
INLINE float quick_gelu(float x) {
    const float t = fabs(x);
    const float high = ((-1.41544063e-6f * t + 5.45309157e-5f) * t - 8.84481471e-4f) * t + 8.36083829e-3f;
    const float tail = rough_exp2((((high * t - 5.37198762e-2f) * t - 0.458653945f) * t - 1.15119072f) * t - 1);
    return x * (x < 0 ? tail : 1 - tail);
}
