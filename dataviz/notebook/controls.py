"""Turn the keywords of `dv.explore` into sliders."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import ipywidgets

from dataviz.errors import DatavizError

_LABELS = {"num_workers": "workers", "world_size": "ranks", "num_shards": "shards"}
_LAYOUT = {"num_workers": (0, 4, 2), "world_size": (1, 4, 1)}  # least, most, start


def make_sliders(factory: Callable[..., Any], given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the sliders, and the values that stay as they are."""
    defaults = {name: p.default for name, p in inspect.signature(factory).parameters.items()}
    sliders, constants = {}, {}
    for name in dict.fromkeys([*_LAYOUT, *given]):
        choices, start = given.get(name), defaults.get(name)
        if name in _LAYOUT:
            least, most, usual = _LAYOUT[name]
            start = start if isinstance(start, int) else usual
            if choices is None or isinstance(choices, int):
                start = start if choices is None else choices
                choices = (least, max(most, start))
        if isinstance(choices, tuple | list | range):
            sliders[name] = _slider(name, choices, start)
        else:
            constants[name] = choices
    return sliders, constants


def _slider(name: str, choices: tuple[Any, ...] | list[Any] | range, start: Any) -> Any:
    common = {
        "description": _LABELS.get(name, name.replace("_", " ")),
        "continuous_update": False,
        "style": {"description_width": "104px"},
        "layout": {"width": "auto"},
    }
    if not isinstance(choices, tuple):
        if not choices:
            raise DatavizError(f"{name}={choices!r} has no values to choose from.")
        options = [(str(choice), choice) for choice in choices]
        slider = ipywidgets.SelectionSlider(options=options, value=start if start in choices else choices[0], **common)
    elif len(choices) in (2, 3) and all(isinstance(n, Real) for n in choices) and choices[0] <= choices[1]:
        whole = all(isinstance(n, Integral) for n in choices)
        least, most, step = (*choices, 1 if whole else (choices[1] - choices[0]) / 20)[:3]
        kind = ipywidgets.IntSlider if whole else ipywidgets.FloatSlider
        slider = kind(value=start if isinstance(start, Real) else least, min=least, max=most, step=step, **common)
    else:
        raise DatavizError(
            f"{name}={choices!r} makes no slider. Give (least, most), (least, most, step), or a list of choices."
        )
    return slider.add_class(f"dv-{name}")
