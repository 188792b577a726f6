"""The contract between the core and a backend: problems, algorithms and plans."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from nnops._base.dtypes import DType
from nnops._base.frozen import frozen
from nnops._base.operand import Operand
from nnops._base.tensor import HostArray, View
from nnops._core.command_buffer import Action
from nnops._core.expression import Expr


@frozen
class Problem(ABC):
    """One validated piece of work, as plain data. Its operands are views that start where the tensors do."""

    result: Operand

    @property
    def requested_algorithm(self) -> str:
        return "auto"

    @property
    def is_tunable(self) -> bool:
        return False

    @property
    def flops(self) -> int:
        return 0

    @abstractmethod
    def parameters(self) -> dict[str, object]:
        """What `explain` prints."""

    def into(self, out: Operand) -> "Problem | None":
        """The problem that writes straight into `out`, or None if the result has to be copied there."""
        return self if out.is_contiguous and self.result.is_contiguous else None

    @property
    def works_in_place(self) -> bool:
        """Whether an input may be the very elements that are written."""
        return False

    def without_float64(self) -> "Problem":
        """The problem as a device without float64 takes it."""
        return self


# A tensor of the kind that the backend at hand makes: a HostArray on the CPU, and a Strided on OpenCL. Which one is
# known only at run time, so the contract leaves it open, and each backend's methods name their own.
Native: TypeAlias = Any


class Plan(ABC):
    """A problem made ready to run. Building one is cheap: kernels and tables wait for the first run."""

    workspace = 0  # bytes beyond the operands, the result and packed weights
    resident = 0  # the part of the workspace that the plan keeps between runs
    make: Callable[..., View] | None = None  # if set, a faster way from the inputs to a new result
    is_recordable = False  # whether, after its first run, it touches data only in kernels and `host_callback`

    @abstractmethod
    def run(self, out: Native, /, *inputs: Native) -> None:
        """Fill `out`. It overlaps no input, unless the problem `works_in_place`."""

    def kernels(self) -> Iterable[Any]:
        """Those that packing and running it would compile, for its backend's `prepare`. Listing them runs nothing."""
        return ()


class WeightedPlan(Plan):
    """A plan whose inputs after the first are weights, which a layer packs once and keeps."""

    packing: str  # plans with equal ones can share packed weights
    is_recordable = True
    x_dtype: DType | None = None  # in which its kernel reads the input, if it would convert any other first
    may_overwrite_residual = False  # whether `out` may be the residual's very elements

    @abstractmethod
    def pack(self, *weights: Native) -> tuple[Native, ...]: ...

    @abstractmethod
    def run_packed(self, out: Native, x: Native, packed: tuple[Native, ...]) -> None:
        """`packed` is what `pack` returned, followed by the residual if the layer has one."""

    def run(self, out: Native, /, *inputs: Native) -> None:
        self.run_packed(out, inputs[0], self.pack(*inputs[1:]))

    def with_zero_point(self, zero_point: int) -> "WeightedPlan | None":
        """The plan for a quantized result with another zero point, if that is far quicker than planning anew."""
        return None

    def bound(self, packed: tuple[Native, ...], allocate: Callable[[], Native]) -> Callable[[Native], Native]:
        """The function from an input to a new result. It keeps `packed` alive."""

        def call(x: Native) -> Native:
            out = allocate()
            self.run_packed(out, x, packed)
            return out

        return call


class LayersPlan(Plan):
    """A plan that has layers among its steps. Their own plans pack their weights."""

    layers: Sequence[WeightedPlan]
    is_recordable = True

    @abstractmethod
    def run(self, out: Native, /, *inputs: Native) -> None:
        """The inputs start with what each layer has packed."""


ProblemT = TypeVar("ProblemT", bound=Problem)


@frozen
class Algorithm(Generic[ProblemT]):
    """One way to solve a kind of problem. `configs` lists its tiles, and `cost` estimates each one's time."""

    name: str
    plan: Callable[[ProblemT, Any], Plan]
    refusal: Callable[[ProblemT], str | None] = lambda problem: None
    configs: Callable[[ProblemT], Sequence[Any]] = lambda problem: (None,)
    cost: Callable[[ProblemT, Any], float] = lambda problem, config: 0
    # Problems with equal traits, unless those are None, have the same configs and costs, and so are ranked once.
    traits: Callable[[ProblemT], Hashable] | None = None

    def best_config(self, problem: ProblemT) -> Any:
        return min(self.configs(problem), key=partial(self.cost, problem))


class Timing(NamedTuple):
    """`interval` waits for a kernel, and gives its start on the host's clock and its length, in nanoseconds."""

    kernel: str
    interval: Callable[[], tuple[int, int]]


# For each kind of problem. Of two with equal costs, the earlier is chosen.
Algorithms: TypeAlias = Mapping[type[Problem], Sequence[Algorithm[Any]]]


class Backend(ABC):
    """One device's memory and kernels."""

    has_float64: bool
    binds_late = False  # whether its recorded kernels take a `LateBuffer`
    algorithms: Algorithms

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def empty(self, layout: Operand) -> View:
        """Uninitialised memory for a dense layout."""

    def allocator(self, layout: Operand) -> Callable[[], View]:
        """`empty` for one layout, with whatever can be worked out beforehand."""
        return partial(self.empty, layout)

    @abstractmethod
    def upload(self, array: HostArray) -> View: ...

    @abstractmethod
    def download(self, tensor: Native) -> HostArray: ...

    def start_download(self, tensor: Native) -> Callable[[], HostArray]:
        """A function that waits for the tensor's present values, but not for any work that is queued later."""
        values = self.download(tensor)
        return lambda: values

    @abstractmethod
    def synchronize(self) -> None: ...

    @contextlib.contextmanager
    def timing(self, kernel: str) -> Iterator[list[Timing]]:
        """A list that ends up with the kernels started inside the block. On the host, the block is the kernel."""
        timings: list[Timing] = []
        start = time.perf_counter_ns()
        yield timings
        length = time.perf_counter_ns() - start
        timings.append(Timing(kernel, lambda: (start, length)))

    @abstractmethod
    def recorded(self, work: Callable[[], None]) -> list[Action]:
        """Actions that do what `work` would, on the same memory. It only runs recordable plans, and `host_callback`."""

    def expect_model(self) -> None:  # noqa: B027
        """A model is about to be read for the first time. Get ready, meanwhile, to compile its kernels."""

    def prepare(self, plans: Iterable[Plan]) -> None:  # noqa: B027
        """Compile the plans' kernels now, if doing them together is quicker than each on its first run."""

    @abstractmethod
    def takes_slices(self, problem: Problem) -> bool:
        """Whether the kernels for a convolution or a pooling take some channels of wider images, in and out."""

    def can_fuse(self, expression: Expr) -> bool:
        """Whether one kernel can compute all of it."""
        return True

    @property
    def queue(self) -> Any:
        """The OpenCL queue that work goes to, if there is one."""
        return None

    def export(self, tensor: Native) -> Any:
        """The tensor as an array of the library underneath, sharing its memory."""
        return tensor

    def adopt(self, array: Any) -> View | None:
        """The reverse of `export`, or None if the memory can't be shared."""
        return None
