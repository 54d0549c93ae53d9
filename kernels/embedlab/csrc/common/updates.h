// The optimizers' arithmetic on one element, which every device shares.
//
// Each step is one correctly rounded operation in Acc, so the bits depend on the inputs alone. The state is
// kept in Acc too: in 16 bits a squared gradient underflows, and a sum of them stalls.
#pragma once

#include <limits>

#include "common/order.h"

namespace embedlab {

// The table, and then the rule's state.
constexpr int arrays_of(Rule rule) { return rule == Rule::sgd ? 1 : rule == Rule::adam ? 3 : 2; }

// Any rule but row_wise.
template <Rule R, class A>
struct Updater {
  static constexpr int kArrays = arrays_of(R);
  A unscale, descent, eps, first_gain, second_gain, beta2, momentum, penalty, kept, least;
  bool nesterov, every_row;

  explicit Updater(const Update& update)
      : unscale(A((update.maximize ? -1 : 1) / update.scale)),
        descent(A(-update.step_size)),
        eps(A(update.eps)),
        first_gain(A(1 - (R == Rule::momentum ? update.dampening : update.beta1))),
        second_gain(A(1 - update.beta2)),
        beta2(A(update.beta2)),
        momentum(A(update.momentum)),
        penalty(A(update.penalty)),
        kept(A(1 - update.decay)),
        // The root of a subnormal is under 2e-19, which is lost in rounding beside such an eps.
        least(R == Rule::momentum || update.eps >= 4e-12 ? std::numeric_limits<A>::min() : 0),
        nesterov(update.nesterov),
        every_row(update.every_row) {}

  // The moments of an idle row decay until they stick at a subnormal value, on which CPUs compute slowly.
  template <class Value>
  EMBEDLAB_INLINE Value flushed(Value moment) const {
    return (moment < least) & (moment > -least) ? Value{} : moment;
  }

  // x[0] is the weight, and the rest its state.
  template <class Math, class Value>
  EMBEDLAB_INLINE void apply(Value gradient, Value (&x)[kArrays]) const {
    Value direction = gradient * unscale;
    if (penalty != 0) direction = Math::fma(Math::splat(penalty), x[0], direction);
    if constexpr (R == Rule::momentum) {
      x[1] = flushed(Math::fma(Math::splat(first_gain), direction, x[1] * momentum));
      direction = nesterov ? Math::fma(Math::splat(momentum), x[1], direction) : x[1];
    } else if constexpr (R == Rule::adagrad) {
      x[1] = Math::fma(direction, direction, x[1]);
      direction = direction / (Math::sqrt(x[1]) + eps);
    } else if constexpr (R == Rule::adam) {
      x[1] = Math::fma(Math::splat(first_gain), direction - x[1], x[1]);
      // Stock's Adam and SparseAdam order the second moment differently, which shows after an overflow.
      if (every_row) {
        x[1] = flushed(x[1]);
        x[2] = flushed(Math::fma(direction * second_gain, direction, x[2] * beta2));
      } else {
        x[2] = Math::fma(Math::splat(second_gain), Math::fma(direction, direction, -x[2]), x[2]);
      }
      direction = x[1] / (Math::sqrt(x[2]) + eps);
    }
    x[0] = Math::fma(Math::splat(descent), direction, x[0] * kept);
  }
};

// Row-wise Adagrad is SGD with a step size for each row. Its state sums the row's mean squared gradient.
template <class A>
struct RowWise {
  A descent, eps, cols;

  explicit RowWise(const Update& update)
      : descent(A(update.maximize ? update.step_size : -update.step_size)),
        eps(A(update.eps)),
        cols(A(update.arrays[0].cols)) {}

  // Takes the gradient's squares, summed in the lane order, into `state`. Gives the gradient's multiplier.
  EMBEDLAB_INLINE A advance(A squares, A& state) const {
    state += squares / cols;
    return descent / (ScalarMath<A>::sqrt(state) + eps);
  }
};

// Calls body(T{}, updater) with the storage type and the rule's Updater.
template <class Body>
void with_updater(Dtype dtype, const Update& update, Body&& body) {
  with_dtype(dtype, [&](auto zero) {
    using A = Acc<decltype(zero)>;
    if (update.rule == Rule::sgd) body(zero, Updater<Rule::sgd, A>(update));
    else if (update.rule == Rule::momentum) body(zero, Updater<Rule::momentum, A>(update));
    else if (update.rule == Rule::adagrad) body(zero, Updater<Rule::adagrad, A>(update));
    else body(zero, Updater<Rule::adam, A>(update));
  });
}

}  // namespace embedlab
