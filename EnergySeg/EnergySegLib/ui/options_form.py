"""Controls for declared options."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import qt

from energyseg import InputError
from energyseg.methods.options import Option
from EnergySegLib.scene.settings import Settings
from EnergySegLib.text import format_caption, translate_core_text
from EnergySegLib.ui.panel import Panel
from EnergySegLib.ui.widgets import Widget, make_form

DEFAULT_LIMITS = (-1e9, 1e9)


class Toggle:
    def __init__(self, panel: Panel, text: str, default: bool) -> None:
        self.widget, self._default = qt.QCheckBox(text), default
        panel.connect(self.widget, "toggled(bool)", panel.on_field_changed)

    def save(self, settings: Settings, key: str) -> None:
        settings.set_value(key, self.widget.checked)

    def load(self, settings: Settings, key: str) -> None:
        self.widget.checked = settings.get_value(key, self._default)


class OptionsForm:
    """The caller adds the widgets `basic` and `advanced` to its layout."""

    def __init__(self, panel: Panel, options: Mapping[str, Option]) -> None:
        self._options = options
        self.controls: dict[str, Widget] = {}
        self._property_names: dict[str, str] = {}
        self.basic, self.basic_layout = make_form()
        self.advanced, self.advanced_layout = make_form()
        for name, option in options.items():
            control, self._property_names[name], signal = _make_control(option)
            control.toolTip = f"<p>{translate_core_text(option.help)}</p>"  # rich text wraps
            layout = self.advanced_layout if option.advanced else self.basic_layout
            layout.addRow(format_caption(name), control)
            self.controls[name] = control
            self.set_value(name, option.default)
            panel.connect(control, signal, panel.on_field_changed)

    def get_values(self) -> dict[str, Any]:
        """Return the options that have an effect in the selected mode."""
        values = self._read_controls()
        return {name: values[name] for name in values if self._options[name].is_active(values)}

    def set_value(self, name: str, value: Any) -> None:
        choices = self._options[name].choices
        value = choices.index(value) if choices else value
        setattr(self.controls[name], self._property_names[name], value)

    def refresh(self) -> None:
        active = self.get_values()
        for name, control in self.controls.items():
            control.enabled = name in active

    def save(self, settings: Settings, key: str) -> None:
        settings.set_value(key, self._read_controls())

    def load(self, settings: Settings, key: str) -> None:
        """Use the default for a missing or invalid value."""
        for name, option in self._options.items():
            value, stored = option.default, settings.get_value(f"{key}.{name}", option.default)
            with contextlib.suppress(InputError):
                option.validate(name, stored)
                value = stored
            self.set_value(name, value)

    def _read_controls(self) -> dict[str, Any]:
        values = {}
        for name, option in self._options.items():
            value = getattr(self.controls[name], self._property_names[name])
            values[name] = option.choices[value] if option.choices else value
        return values


def _make_control(option: Option) -> tuple[Widget, str, str]:
    """Return a widget, the name of its value property, and its change signal."""
    if option.choices:
        menu = qt.QComboBox()
        for choice in option.choices:
            menu.addItem(translate_core_text(choice))
        return menu, "currentIndex", "currentIndexChanged(int)"
    if isinstance(option.default, bool):
        return qt.QCheckBox(), "checked", "toggled(bool)"
    if isinstance(option.default, str):
        return qt.QLineEdit(), "text", "textChanged(QString)"
    low, high = option.limits or DEFAULT_LIMITS
    is_integer = isinstance(option.default, int)
    box = qt.QSpinBox() if is_integer else qt.QDoubleSpinBox()
    box.keyboardTracking = False
    box.suffix = f" {option.unit}" if option.unit else ""
    if is_integer:
        box.setRange(int(low), int(high))
        return box, "value", "valueChanged(int)"
    scale = math.floor(math.log10(abs(option.default) or high - low))
    box.decimals = max(2, 1 - scale)
    box.setRange(float(low), float(high))
    if option.default:
        box.singleStep = min(10.0**scale, 1.0) / 2
    else:  # `scale` is that of the whole range
        box.singleStep = min(10.0 ** (scale - 1), 1.0)
    return box, "value", "valueChanged(double)"
