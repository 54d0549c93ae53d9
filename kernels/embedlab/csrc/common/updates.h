// The optimizers' arithmetic on one element, which every device shares.
//
// Each step is one correctly rounded operation in Acc, so the bits depend on the inputs alone. The state is
// kept in Acc too: in 16 bits a squared gradient underflows, and a sum of them stalls.
#pragma once

#include "common/order.h"

namespace embedlab {

// The table, and then the rule's state.
constexpr int arrays_of(Rule rule) { return rule == Rule::sgd ? 1 : rule == Rule::adagrad ? 2 : 3; }

template <Rule R, class A>
struct Updater {
  static constexpr int kArrays = arrays_of(R);
  A sign, descent, eps, first_gain, second_gain;

  explicit Updater(const Update& update)
      : sign(update.maximize ? -1 : 1),
        descent(A(-update.step_size)),
        eps(A(update.eps)),
        first_gain(A(1 - update.beta1)),
        second_gain(A(1 - update.beta2)) {}

  // x[0] is the weight, and the rest its state.
  template <class Math, class Value>
  EMBEDLAB_INLINE void apply(Value gradient, Value (&x)[kArrays]) const {
    Value direction = gradient * sign;
    if constexpr (R == Rule::adagrad) {
      x[1] = Math::fma(direction, direction, x[1]);
      direction = direction / (Math::sqrt(x[1]) + eps);
    } else if constexpr (R == Rule::adam) {
      x[1] = Math::fma(Math::splat(first_gain), direction - x[1], x[1]);
      x[2] = Math::fma(Math::splat(second_gain), Math::fma(direction, direction, -x[2]), x[2]);
      direction = x[1] / (Math::sqrt(x[2]) + eps);
    }
    x[0] = Math::fma(Math::splat(descent), direction, x[0]);
  }
};

// Calls body(T{}, updater) with the storage type and the rule's Updater.
template <class Body>
void with_updater(Dtype dtype, const Update& update, Body&& body) {
  with_dtype(dtype, [&](auto zero) {
    using A = Acc<decltype(zero)>;
    if (update.rule == Rule::sgd) body(zero, Updater<Rule::sgd, A>(update));
    else if (update.rule == Rule::adagrad) body(zero, Updater<Rule::adagrad, A>(update));
    else body(zero, Updater<Rule::adam, A>(update));
  });
}

}  // namespace embedlab
