"""A pretend GPU, which finds device mistakes on a machine that has no GPU.

Every tensor is really on the CPU. Its storage carries a mark that says where it pretends to be, and the rules
of CUDA and NCCL are enforced on those marks. This cannot test kernels, streams or speed.

`install` patches torch for the rest of the process, so call it only in a process of its own.
"""

import os
import threading
from collections import Counter

import torch
import torch.distributed as dist
from torch.utils import dlpack
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dglkg.graph import kernels

# ANYWHERE marks what torch's C++ makes from no inputs, such as autograd's zeros. We cannot see its device.
GPU, HOST, ANYWHERE = "gpu", "host", "anywhere"
CPU, aten, Real = torch.device("cpu"), torch.ops.aten, torch._C.TensorBase

# These operations take indices from the host for a tensor on a GPU.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
FACTORIES = """arange empty eye full linspace ones rand randint randn randperm tensor zeros
    empty_like full_like ones_like rand_like randint_like randn_like zeros_like
    sparse_coo_tensor sparse_csr_tensor""".split()  # noqa: SIM905
METHOD_FACTORIES = ["new_empty", "new_full", "new_ones", "new_tensor", "new_zeros"]
# CUDA overflows above 2^26 entries in the gradient of `embedding_bag`'s weights. This GPU does much sooner.
BACKWARD_CHUNK = 100

counts = Counter()  # of "gpu operations"
_current = {"device": torch.device("cuda", 0), "backend": None}
_gpu_generators, _too_old = set(), set()


class DeviceMistake(Exception):
    """A real GPU would refuse this. It is no `RuntimeError`, which the probe of a GPU would catch."""


def place(tensor):
    return getattr(_storage(tensor), "place", HOST)


def _mark(tensor, where):
    _storage(tensor).place = where
    return tensor


def _storage(tensor):
    if tensor.layout == torch.strided:
        return tensor.untyped_storage()
    with no_dispatch():
        return (tensor._values() if tensor.is_sparse else tensor.detach().values()).untyped_storage()


def _place_of(device):
    device = torch.device(device)
    if device.type != "cuda":
        return HOST
    index = _current["device"].index if device.index is None else device.index
    if index != int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count():
        raise DeviceMistake(f"{device} is another rank's GPU")
    if index in _too_old:
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nAdvice.")
    return GPU


def _tensors(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


class _DeviceRules(TorchDispatchMode):
    """Checks the inputs of every operation, and marks its outputs."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        inputs = _tensors(args, kwargs)
        places = set(map(place, inputs))
        where = GPU if GPU in places else HOST if HOST in places else ANYWHERE
        if where == GPU and operation.overloadpacket is not aten.copy_:
            _check_all_on_gpu(operation, args, inputs)
            if entries_in_backward(operation, args) > BACKWARD_CHUNK:
                raise DeviceMistake(f"{operation} got more entries than CUDA can number")
        for each in (*args, *kwargs.values()):
            if isinstance(each, torch._C.Generator) and where != ANYWHERE:
                _check_generator(operation, each, where)

        result = operation(*args, **kwargs)
        if not operation.is_view:
            if where == GPU:
                counts["gpu operations"] += 1
            if not operation._schema.is_mutable:
                for output in _tensors(result):
                    _mark(output, where)
        return result


def entries_in_backward(operation, args):
    """How many weights of an `embedding_bag` this operation computes a gradient for."""
    return len(args[2]) if operation.overloadpacket is aten._embedding_bag_per_sample_weights_backward else 0


def _check_all_on_gpu(operation, args, inputs):
    indices = _tensors(args[1]) if operation.overloadpacket in INDEXING else []
    for tensor in inputs:
        # A single number may come from the host, unless the operation writes to it.
        is_number = tensor.dim() == 0 and not (operation._schema.is_mutable and tensor is args[0])
        if place(tensor) == HOST and not is_number and not any(tensor is index for index in indices):
            raise DeviceMistake(f"{operation} got tensors on the GPU and on the host")


def _check_generator(operation, generator, where):
    if (generator._cdata in _gpu_generators) != (where == GPU):
        raise DeviceMistake(f"{operation} got a generator of the other device")


class _Generator(torch._C.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        (_gpu_generators.add if _place_of(device) == GPU else _gpu_generators.discard)(self._cdata)

    @property
    def device(self):
        return _current["device"] if self._cdata in _gpu_generators else CPU


def _to(tensor, *args, copy=False, **kwargs):
    if args and isinstance(args[0], torch.Tensor):
        args = (args[0].device, args[0].dtype)
    device, dtype, _, _ = torch._C._nn._parse_to(*args, **kwargs)
    target = place(tensor) if device is None else _place_of(device)
    crosses = (target == GPU) != (place(tensor) == GPU)
    result = Real.to(tensor, dtype or tensor.dtype, copy=copy and not crosses)
    return _Cross.apply(result, target) if crosses else result


class _Cross(torch.autograd.Function):
    """A copy on the other device. Its gradient goes back to the first."""

    @staticmethod
    def forward(ctx, tensor, target):
        ctx.origin = place(tensor)
        return _mark(tensor.clone(), target)

    @staticmethod
    def backward(ctx, gradient):
        return _mark(gradient.clone(), ctx.origin), None


def _factory(make):
    """A function that makes a tensor, with `device=` understood."""
    follows_input = make.__name__.endswith(("_like", "tensor")) or make.__name__ in METHOD_FACTORIES

    def made(*args, device=None, pin_memory=False, **kwargs):
        if device is not None and torch.device(device).type == "meta":
            return make(*args, device=device, **kwargs)
        default = place(args[0]) if follows_input and isinstance(args[0], torch.Tensor) else HOST
        where = default if device is None else _place_of(device)
        if kwargs.get("generator") is not None:
            _check_generator(make.__name__, kwargs["generator"], where)
        with no_dispatch():
            return _mark(make(*args, **kwargs), where)

    return made


def _host_only(function):
    """A function that hands a tensor's memory to NumPy or to DGL, which here has no CUDA."""

    def checked(tensor, *args, force=False, **kwargs):
        if place(tensor) == GPU and not force:
            raise DeviceMistake(f"{function.__name__} got a tensor on the GPU")
        with no_dispatch():
            return function(tensor.detach().clone() if force else tensor, *args, **kwargs)

    return checked


def _tolist(tensor):
    with no_dispatch():
        return Real.tolist(tensor)


class _LateResult:
    """An NCCL collective, whose output must not be read before it is waited for."""

    def __init__(self, start, output):
        self.output, self.result = output, output.clone()
        self.work = start(self.result)
        output.fill_(float("nan") if output.is_floating_point() else -1)

    def wait(self):
        self.work.wait()
        with no_dispatch():
            self.output.copy_(self.result)


def _collective(call):
    """The default group pretends to be NCCL if it was asked to. Every other group is gloo."""

    def checked(output, *args, **kwargs):
        named_group = any(isinstance(each, dist.ProcessGroup) for each in (*args, *kwargs.values()))
        backend = "gloo" if named_group else _current["backend"]
        if any((place(tensor) == GPU) != (backend == "nccl") for tensor in _tensors(output, args)):
            raise DeviceMistake(f"{call.__name__} got a tensor on the wrong device for {backend}")
        with no_dispatch():
            if backend == "nccl" and kwargs.get("async_op") and isinstance(output, torch.Tensor):
                return _LateResult(lambda result: call(result, *args, **kwargs), output)
            return call(output, *args, **kwargs)

    return checked


def install(gpus=1, too_old=()):
    """From now on, torch pretends that this host has this many GPUs, and has no kernels for some of them."""
    _too_old.update(too_old)
    kernels.BACKWARD_CHUNK = BACKWARD_CHUNK
    cuda = torch.cuda
    cuda.is_available, cuda.device_count = lambda: True, lambda: gpus
    cuda.set_device = lambda device: _current.update(device=torch.device(device))
    cuda.current_device = lambda: _current["device"].index
    cuda.mem_get_info = lambda device=None: (2**40, 2**40)
    cuda.synchronize = lambda device=None: None
    cuda.get_device_name = lambda device=None: "a pretend GPU"
    cuda.get_device_capability = lambda device=None: (9, 0)

    tensor = torch.Tensor
    tensor.is_cuda = property(lambda self: place(self) == GPU)
    tensor.is_cpu = property(lambda self: not self.is_cuda)
    tensor.device = property(lambda self: _current["device"] if self.is_cuda else Real.device.__get__(self))
    tensor.to, tensor.tolist = _to, _tolist
    tensor.cpu, tensor.cuda = lambda self: _to(self, "cpu"), lambda self: _to(self, "cuda")
    tensor.pin_memory = _host_only(Real.clone)
    tensor.numpy, dlpack.to_dlpack = _host_only(Real.numpy), _host_only(dlpack.to_dlpack)
    for owner, names in ((torch, FACTORIES), (tensor, METHOD_FACTORIES)):
        for name in names:
            setattr(owner, name, _factory(getattr(owner, name)))
    as_tensor = torch.as_tensor
    torch.as_tensor = lambda values, dtype=None, device=None: _to(as_tensor(values, dtype=dtype), device)
    torch.Generator = _Generator

    begin = dist.init_process_group

    def begin_with_gloo(backend, **options):
        _current["backend"] = backend
        begin("gloo", **options)

    dist.init_process_group = begin_with_gloo
    for name in ("all_gather", "all_reduce", "all_to_all_single", "broadcast"):
        setattr(dist, name, _collective(getattr(dist, name)))

    # A dispatch mode holds for one thread, so each new thread enters its own.
    run = threading.Thread.run

    def run_under_the_rules(thread):
        with _DeviceRules():
            run(thread)

    threading.Thread.run = run_under_the_rules
    _DeviceRules().__enter__()
