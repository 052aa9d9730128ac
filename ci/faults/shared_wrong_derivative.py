"""eager: the derivative of tanh is wrong in eager and compiled code alike, so only JAX can tell."""

import torch

library = torch.library.Library("aten", "IMPL")
library.impl("tanh_backward", lambda grad, result: grad * (1 - result), "Autograd")
