real is_less(real a, real b) {
  return a < b ? 1.0 : 0.0;
}

real is_at_most(real a, real b) {
  return a <= b ? 1.0 : 0.0;
}

real is_equal(real a, real b) {
  return a == b ? 1.0 : 0.0;
}

real is_unequal(real a, real b) {
  return a != b ? 1.0 : 0.0;
}

real unit_step(real x) {
  return x >= 0 ? 1.0 : 0.0;
}

real choice(real test, real a, real b) {
  return test != 0 ? a : b;
}

// Stan's abs has a slope of 1 at 0 for some vectors. This one's is always 0.
real magnitude(real x) {
  return x * ((x > 0) - (x < 0));
}

// Unlike fmin, this never hides a NaN.
real smaller(real a, real b) {
  return a < b || is_nan(a) ? a : b;
}

// Unlike fmax, this never hides a NaN.
real larger(real a, real b) {
  return a > b || is_nan(a) ? a : b;
}

// Unlike inv_cloglog, this keeps its digits for very negative x.
real cloglog_inverse(real x) {
  return -expm1(-exp(x));
}

// Unlike inv_Phi, this keeps its digits near 1.
real probit(real p) {
  return p > 0.5 ? -inv_Phi(1 - p) : inv_Phi(p);
}

// The gradient of std_normal_lcdf is an approximation; this one's is exact. Where erfc nears
// underflow, the asymptotic series of Mills' ratio takes over.
real log_Phi(real x) {
  real result;
  if (x > 0) {
    result = log1m(0.5 * erfc(x / sqrt2()));
  } else if (x > -30) {
    result = log(0.5 * erfc(-x / sqrt2()));
  } else {
    real r = inv_square(x);
    result = log1m(r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r)))))
             - 0.5 * square(x) - log(-x) - 0.5 * log(2 * pi());
  }
  return result;
}

// The length of a series or continued fraction. It is settled beforehand, since at a whole-number
// shape the value converges before its derivative does.
int term_count(real enough) {
  int n = 10;
  while (n < enough && n < 100000) n += 5;
  return n;
}

// log P(a, x) for x < a + 1, by its power series.
real log_gamma_series(real a, real x) {
  int terms = term_count(25 + 9 * sqrt(x));
  real series = 1;
  for (k in 1:terms) series = 1 + series * x / (a + (terms + 1 - k));
  return a * log(x) - x - lgamma(a + 1) + log(series);
}

// log Q(a, x) for x >= a + 1, by Legendre's continued fraction.
real log_gamma_fraction(real a, real x) {
  int terms = term_count(15 + 100 / x + 2 * sqrt(a));
  real fraction = 0;
  for (k in 1:terms) {
    int n = terms + 1 - k;
    fraction = n * (n - a) / (x + (2 * n + 1) - a - fraction);
  }
  return a * log(x) - x - lgamma(a) - log(x + 1 - a - fraction);
}

// The log of the regularised lower incomplete gamma function, where gamma_p would underflow too.
real log_gamma_p(real a, real x) {
  real result;
  if (x == 0) result = negative_infinity();
  else if (x == positive_infinity()) result = 0;
  else if (x < a + 1) result = log_gamma_series(a, x);
  else result = log1m_exp(log_gamma_fraction(a, x));
  return result;
}

// The log of the regularised upper incomplete gamma function, where gamma_q would underflow too.
real log_gamma_q(real a, real x) {
  real result;
  if (x == 0) result = 0;
  else if (x == positive_infinity()) result = negative_infinity();
  else if (x < a + 1) result = log1m_exp(log_gamma_series(a, x));
  else result = log_gamma_fraction(a, x);
  return result;
}

// log I_x(a, b) for x < (a + 1) / (a + b + 2), by its continued fraction.
real log_beta_fraction(real a, real b, real x) {
  int terms = term_count(10 + fmin(10 / sqrt(1 - x), 120) + 2 * sqrt(fmin(a, b)));
  real fraction = 1;
  for (k in 1:terms) {
    int m = terms - k;
    real c = a + 2 * m + 1;
    real even = (m + 1) * (b - m - 1) * x / (c * (c + 1));
    real odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * c);
    fraction = 1 + odd / (1 + even / fraction);
  }
  return a * log(x) + b * log1m(x) - log(a) - lbeta(a, b) - log(fraction);
}

// The log of the regularised incomplete beta function, where inc_beta would underflow too.
real log_beta_inc(real a, real b, real x) {
  real result;
  if (x == 0) result = negative_infinity();
  else if (x == 1) result = 0;
  else if (x < (a + 1) / (a + b + 2)) result = log_beta_fraction(a, b, x);
  else result = log1m_exp(log_beta_fraction(b, a, 1 - x));
  return result;
}

// Entry j is the sum of x where index is j.
vector sum_by(vector x, array[] int index, int groups) {
  vector[groups] result = rep_vector(0, groups);
  for (i in 1:rows(x)) result[index[i]] += x[i];
  return result;
}

// The positions in append_row(a, b) that give a where test isn't 0, and b elsewhere.
array[] int choice_index(vector test, int rows_a, int rows_b) {
  array[rows(test)] int result;
  for (i in 1:rows(test)) result[i] = test[i] != 0 ? min(i, rows_a) : rows_a + min(i, rows_b);
  return result;
}
