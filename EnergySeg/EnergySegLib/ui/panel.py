"""The base of both panels: the parameter node, connections and life cycle."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import qt
import vtk

import slicer
from energyseg import InputError
from EnergySegLib.scene.nodes import Node
from EnergySegLib.scene.settings import Settings
from EnergySegLib.ui.widgets import Widget
from EnergySegLib.worker.jobs import Worker

# One stroke fires many events; a preview starts this long after the last.
DEBOUNCE_MS = 150


class Field(Protocol):
    """A control whose state is stored under `key`, or under names that start with `key.`."""

    def save(self, settings: Settings, key: str) -> None: ...

    def load(self, settings: Settings, key: str) -> None: ...


class Panel:
    """Keeps `fields` and the parameter node synchronized in both directions."""

    def __init__(self, worker: Worker, get_parameter_node: Callable[[], Node]) -> None:
        self.fields: dict[str, Field] = {}
        self.cleanup_callbacks: list[Callable[[], Any]] = []
        self.is_active, self.is_loading = False, True
        self.load_error = ""
        self._get_parameter_node = get_parameter_node
        self._settings = Settings()  # as last read from the parameter node
        self._is_synchronizing = False
        self._connections: list[tuple[Any, str, Callable[..., Any]]] = []
        self._observations: dict[str, tuple[Node, list[int]]] = {}
        # Deferred, because selectors still change while the scene's last events are handled.
        load_timer, scene = self.add_timer(0, self.load_settings), slicer.mrmlScene
        start_events = scene.StartCloseEvent, scene.StartImportEvent
        end_events = scene.EndCloseEvent, scene.EndImportEvent
        self.observe("scene start", scene, start_events, self._start_loading)
        self.observe("scene end", scene, end_events, load_timer.start)
        self.observe("scene close", scene, [scene.EndCloseEvent], worker.clear_cache)

    def refresh(self) -> None:
        """Update everything that depends on the fields."""
        raise NotImplementedError

    def on_field_changed(self) -> None:
        if self.is_loading or self._is_synchronizing:
            return
        settings, node = Settings(), self._get_parameter_node()
        for key, field in self.fields.items():
            field.save(settings, key)
        self._is_synchronizing = True
        try:
            settings.write_to(node)
        finally:
            self._is_synchronizing = False
        self._read_settings()
        self.refresh()

    def load_settings(self) -> None:
        self.is_loading = True
        self._read_settings()
        for key, field in self.fields.items():
            field.load(self._settings, key)
        self.is_loading = False
        self.refresh()

    def enter(self) -> None:
        self.is_active = True
        self.refresh()

    def exit(self) -> None:
        self.is_active = False

    def cleanup(self) -> None:
        self.exit()
        self._start_loading()
        for callback in self.cleanup_callbacks:
            callback()
        for name in list(self._observations):
            self.observe(name, None, (), lambda: None)
        while self._connections:
            sender, signal, slot = self._connections.pop()
            sender.disconnect(signal, slot)

    def connect(
        self, sender: Any, signal: str, callback: Callable[..., Any], pass_argument: bool = False
    ) -> None:
        """Connect until `cleanup`. With `pass_argument`, pass the signal's first argument."""
        # PythonQt passes as many arguments as the slot has parameters.
        slot: Callable[..., Any] = (
            (lambda argument: callback(argument)) if pass_argument else (lambda: callback())
        )
        sender.connect(signal, slot)
        self._connections.append((sender, signal, slot))

    def observe(
        self,
        name: str,
        subject: Any,
        events: Iterable[int],
        callback: Callable[[], Any],
        priority: float = 0.0,
    ) -> None:
        """Replace the observation with this `name`. A `subject` of None removes it."""
        previous, tags = self._observations.get(name, (None, []))
        if previous is subject:
            return
        for tag in tags:
            previous.RemoveObserver(tag)
        events = () if subject is None else events
        tags = [subject.AddObserver(event, lambda *_: callback(), priority) for event in events]
        self._observations[name] = subject, tags

    def abort_event(self, name: str) -> None:
        """Call from the callback of the observation `name` to stop the event's later observers."""
        subject, tags = self._observations[name]
        for tag in tags:
            subject.GetCommand(tag).AbortFlagOn()

    def add_timer(self, interval_ms: int, callback: Callable[[], Any], repeat: bool = False) -> Any:
        timer = qt.QTimer()
        timer.setSingleShot(not repeat)
        timer.interval = interval_ms
        self.connect(timer, "timeout()", callback)
        self.cleanup_callbacks.append(timer.stop)
        return timer

    def make_button(self, text: str, callback: Callable[[], Any], tooltip: str = "") -> Widget:
        button = qt.QPushButton(text)
        button.toolTip = tooltip
        self.connect(button, "clicked()", callback)
        return button

    def _start_loading(self) -> None:
        self.is_loading = True

    def _read_settings(self) -> None:
        node = self._get_parameter_node()
        self.observe("parameters", node, [vtk.vtkCommand.ModifiedEvent], self._on_node_modified)
        try:
            self._settings, self.load_error = Settings.from_node(node), ""
        except InputError as error:
            self._settings, self.load_error = Settings(), str(error)

    def _on_node_modified(self) -> None:
        """Apply a script's changes as user edits, so that a new volume resets its dependents."""
        if self.is_loading or self._is_synchronizing:
            return
        previous = self._settings
        self._read_settings()
        if self.load_error:
            self.refresh()
        elif changed := self._settings.find_changed_keys(previous):
            self._is_synchronizing = True
            try:
                for key, field in self.fields.items():
                    if any(f"{name}.".startswith(f"{key}.") for name in changed):
                        field.load(self._settings, key)
            finally:
                self._is_synchronizing = False
            self.on_field_changed()
