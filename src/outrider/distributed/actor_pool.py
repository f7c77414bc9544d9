"""Long-lived Ray actors, each with at most one pending request."""

import pickle
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle

from outrider.distributed.ray_cluster import get_ray_resources
from outrider.errors import ClusterError, OutriderError, UsageError
from outrider.training.config import RayConfig

type RequestHandler = Callable[..., object]


class ActorFailure(NamedTuple):
    """The result of a request to an actor whose process or node has died."""

    cause: str


class _Actor:
    """The first request creates the handler: Ray reports a constructor's error as actor death."""

    def __init__(self, pickled_factory: bytes, argument: object) -> None:
        self._pickled_factory, self._argument = pickled_factory, argument
        self._handler: RequestHandler | None = None

    def handle_request(self, *request: object) -> object:
        self._handler = self._handler or pickle.loads(self._pickled_factory)(self._argument)
        return self._handler(*request)


class ActorPool:
    """In each actor, `factory(argument)` creates the function that handles its requests."""

    def __init__(self, factory: Callable[..., RequestHandler], ray_config: RayConfig) -> None:
        import ray

        try:
            self._factory = ray.put(cloudpickle.dumps(factory))
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(
                f"The environment or agent cannot be sent to an actor: {error}. "
                "Create open files, locks and connections inside the environment's function."
            ) from error
        self._ray: ModuleType = ray
        self._actor_class = self._ray.remote(**get_ray_resources(ray_config))(_Actor)
        self._actors: dict[int, Any] = {}
        self._pending: dict[object, int] = {}  # oldest first, so that no actor is starved

    def start_actor(self, index: int, argument: object) -> None:
        if index in self._actors:
            self._ray.kill(self._actors[index])
        self._actors[index] = self._actor_class.remote(self._factory, argument)

    def put(self, value: object) -> object:
        """A reference to `value`, for use in requests. Each node fetches it once."""
        return self._ray.put(value)

    def submit(self, index: int, *request: object) -> None:
        self._pending[self._actors[index].handle_request.remote(*request)] = index

    def wait_for_result(self, timeout: float) -> tuple[int, object] | None:
        """An actor's index, and its result or an `ActorFailure`. None after `timeout` seconds."""
        ready, _ = self._ray.wait(list(self._pending), timeout=timeout)
        if not ready:
            return None
        index = self._pending.pop(ready[0])
        try:
            return index, self._ray.get(ready[0])
        except self._ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, OutriderError):
                raise error.cause from None
            cause = f"{type(error.cause).__name__}: {error.cause}"
            raise ClusterError(f"Actor {index} raised {cause}.") from error
        except self._ray.exceptions.RayError as error:
            return index, ActorFailure(str(error).strip().splitlines()[-1])

    def close(self) -> None:
        for actor in self._actors.values():
            self._ray.kill(actor)
