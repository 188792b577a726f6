// Complex functions, with the branch cuts and special values of C99. The inverse ones follow Kahan's formulas.
// Included once for each `real` type that a program uses.

#define complex JOIN(real, 2)
#define Z(re, im) (complex)((real)(re), (real)(im))
#define TIMES_I(z) Z(-(z).y, (z).x)
#define OVER_I(z) Z((z).y, -(z).x)
#define HALF_PI acos((real)0)
#define HUGE_PART (real)(sizeof(real) == 4 ? 0x1p30f : 0x1p60f)  // beyond it, 1 vanishes beside a square

static complex NAMED(cmul)(complex a, complex b) { return Z(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }

// Smith's method, which doesn't overflow on the way.
static complex NAMED(cdiv)(complex a, complex b) {
    if (b.x == 0 && b.y == 0) return a / fabs(b);
    if (fabs(b.x) < fabs(b.y)) a = OVER_I(a), b = OVER_I(b);
    const real ratio = b.y / b.x;
    return Z(a.x + a.y * ratio, a.y - a.x * ratio) / (b.x + b.y * ratio);
}

static complex NAMED(csign)(complex z) {
    if (isinf(z.x) != isinf(z.y)) return isinf(z.x) ? Z(sign(z.x), 0) : Z(0, sign(z.y));
    if (fmax(fabs(z.x), fabs(z.y)) > HUGE_PART) z /= 4;
    const real size = hypot(z.x, z.y);
    return size == 0 ? Z(0, 0) : isinf(size) ? Z(NAN, NAN) : z / size;
}

static complex NAMED(csqrt)(complex z) {
    if (isinf(z.y)) return Z(INFINITY, z.y);
    if (z.x == 0 && z.y == 0) return Z(0, z.y);
    if (isinf(z.x)) {
        const real zero = isnan(z.y) ? z.y : copysign((real)0, z.y);
        return z.x > 0 ? Z(z.x, zero) : Z(fabs(zero), copysign(z.x, z.y));
    }
    const real scale = fmax(fabs(z.x), fabs(z.y)) > 1 ? 2 : 0x1p-16f;
    const complex s = z / (scale * scale);
    const real big = sqrt((fabs(s.x) + hypot(s.x, s.y)) / 2) * scale, small = fabs(z.y) / (2 * big);
    return z.x >= 0 ? Z(big, copysign(small, z.y)) : Z(small, copysign(big, z.y));
}

// exp(x) * (cos y, sin y) / divisor, where exp(x) alone might overflow.
static complex NAMED(cspiral)(real x, real y, real divisor) {
    const real root = exp(x / 2);
    return x < 64 ? Z(cos(y), sin(y)) * (exp(x) / divisor) : Z(cos(y), sin(y)) * (root / divisor) * root;
}

static complex NAMED(cexp)(complex z) {
    if (z.y == 0) return Z(exp(z.x), z.y);
    if (isinf(z.x) && !isfinite(z.y)) return z.x > 0 ? Z(z.x, NAN) : Z(0, copysign((real)0, z.y));
    return NAMED(cspiral)(z.x, z.y, 1);
}

static complex NAMED(cexpm1)(complex z) {
    if (!(fabs(z.x) < 1)) return NAMED(cexp)(z) - Z(1, 0);
    const real s = sin(z.y / 2);
    return Z(expm1(z.x) * cos(z.y) - 2 * s * s + 0, exp(z.x) * sin(z.y));
}

static complex NAMED(clog)(complex z) {
    const real a = fmax(fabs(z.x), fabs(z.y)), b = fmin(fabs(z.x), fabs(z.y)), size = hypot(z.x, z.y);
    real length = log(size);
    if (size > 0.75f && size < 1.5f) length = log1p((a - 1) * (a + 1) + b * b) / 2;
    if (a > HUGE_PART) length = log(hypot(z.x / 2, z.y / 2)) + log((real)2);
    return Z(length, atan2(z.y, z.x));
}

static complex NAMED(clog2)(complex z) { return NAMED(clog)(z) / log((real)2); }
static complex NAMED(clog10)(complex z) { return NAMED(clog)(z) / log((real)10); }

static complex NAMED(clog1p)(complex z) {
    if (!(hypot(z.x, z.y) < 0.5f)) return NAMED(clog)(Z(z.x + 1, z.y));
    return Z(log1p(z.x * (2 + z.x) + z.y * z.y) / 2, atan2(z.y, z.x + 1));
}

static complex NAMED(cpow)(complex z, complex power) {
    if (power.x == 0 && power.y == 0) return Z(1, 0);
    if (z.x == 0 && z.y == 0) return power.x > 0 ? Z(0, 0) : Z(NAN, NAN);
    if (power.y != 0 || power.x != rint(power.x) || fabs(power.x) >= 100)
        return NAMED(cexp)(NAMED(cmul)(power, NAMED(clog)(z)));
    complex result = z;
    for (int n = (int)fabs(power.x) - 1; n; n >>= 1, z = NAMED(cmul)(z, z))
        if (n & 1) result = NAMED(cmul)(result, z);
    return power.x < 0 ? NAMED(cdiv)(Z(1, 0), result) : result;
}

static complex NAMED(csinh)(complex z) {
    if (z.y == 0) return Z(sinh(z.x), z.y);
    if (!isfinite(z.y) && (z.x == 0 || isinf(z.x))) return Z(z.x, NAN);
    if (fabs(z.x) > 64) return NAMED(cspiral)(fabs(z.x), z.y, 2) * Z(sign(z.x), 1);
    return Z(sinh(z.x) * cos(z.y), cosh(z.x) * sin(z.y));
}

static complex NAMED(ccosh)(complex z) {
    if (z.y == 0) return Z(cosh(z.x), copysign((real)1, z.x) * z.y);
    if (!isfinite(z.y) && (z.x == 0 || isinf(z.x))) return z.x == 0 ? Z(NAN, 0) : Z(INFINITY, NAN);
    if (fabs(z.x) > 64) return NAMED(cspiral)(fabs(z.x), z.y, 2) * Z(1, sign(z.x));
    return Z(cosh(z.x) * cos(z.y), sinh(z.x) * sin(z.y));
}

static complex NAMED(ctanh)(complex z) {
    if (z.y == 0) return Z(tanh(z.x), z.y);
    if (!isfinite(z.y)) return isinf(z.x) ? Z(sign(z.x), copysign((real)0, z.y)) : Z(z.x == 0 ? z.x : NAN, NAN);
    if (fabs(z.x) > 20) return Z(sign(z.x), 4 * sin(z.y) * cos(z.y) * exp(-2 * fabs(z.x)));
    const real t = tan(z.y), beta = 1 + t * t, s = sinh(z.x);
    return Z(beta * sqrt(1 + s * s) * s, t) / (1 + beta * s * s);
}

static complex NAMED(csin)(complex z) { z = NAMED(csinh)(TIMES_I(z)); return OVER_I(z); }
static complex NAMED(ccos)(complex z) { return NAMED(ccosh)(TIMES_I(z)); }
static complex NAMED(ctan)(complex z) { z = NAMED(ctanh)(TIMES_I(z)); return OVER_I(z); }

#define IS_HUGE(z) (fabs(z.x) > HUGE_PART || fabs(z.y) > HUGE_PART)

static complex NAMED(cacos)(complex z) {
    if (IS_HUGE(z)) return Z(atan2(fabs(z.y), z.x), -copysign(NAMED(clog)(z).x + log((real)2), z.y));
    if (z.x == 0 && isnan(z.y)) return Z(HALF_PI, z.y);
    const complex a = NAMED(csqrt)(Z(1 - z.x, -z.y)), b = NAMED(csqrt)(Z(1 + z.x, z.y));
    return Z(2 * atan2(a.x, b.x), -copysign(asinh(b.x * a.y - b.y * a.x), z.y));
}

static complex NAMED(cacosh)(complex z) {
    const complex w = NAMED(cacos)(z);
    return Z(fabs(w.y), copysign(w.x, z.y));
}

static complex NAMED(casin)(complex z) {
    const real height = -NAMED(cacos)(z).y;
    if (IS_HUGE(z)) return Z(atan2(z.x, fabs(z.y)), height);
    if (z.x == 0) return Z(z.x, height);
    const complex a = NAMED(csqrt)(Z(1 - z.x, -z.y)), b = NAMED(csqrt)(Z(1 + z.x, z.y));
    return Z(atan2(z.x, a.x * b.x - a.y * b.y), height);
}

static complex NAMED(casinh)(complex z) { z = NAMED(casin)(TIMES_I(z)); return OVER_I(z); }

static complex NAMED(catanh)(complex z) {
    const real x = fabs(z.x), y = fabs(z.y), gap = hypot(1 - x, y);
    complex w = Z(log1p(4 * x / gap / gap) / 4, atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2);
    if (gap < 0x1p-20f) w.x = log(hypot(1 + x, y) / gap) / 2;
    if (x == 0) w.x = 0;
    if (IS_HUGE(z)) w = Z(isinf(gap) ? 0 : x / gap / gap, isnan(y) ? y : HALF_PI);
    return copysign(w, z);
}

static complex NAMED(catan)(complex z) { z = NAMED(catanh)(TIMES_I(z)); return OVER_I(z); }
