#pragma once
#include <complex>

using std::abs; using std::arg; using std::complex; using std::conj; using std::imag;
using std::norm; using std::polar; using std::real;
