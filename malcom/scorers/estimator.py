"""scikit-learn's estimator protocol. Importing its own base class would delay every command by 0.6 s."""

import inspect
from typing import Any, Self


class Estimator:
    """An object whose settings are its constructor's arguments, so that `sklearn.base.clone` copies it."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings by name; with `deep`, also those of estimators among them, as `name__key`."""
        arguments = sorted(inspect.signature(type(self)).parameters.items())
        params = {name: getattr(self, name) for name, it in arguments if it.kind != it.VAR_KEYWORD}
        for name, value in list(params.items()):
            if deep and hasattr(value, "get_params") and not isinstance(value, type):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change some `params` of `get_params`, and return self."""
        for key, value in sorted(params.items()):
            name, _, inner = key.partition("__")
            if name not in self.get_params(deep=False):
                raise ValueError(f"{type(self).__name__} has no setting {name!r}.")
            if inner:
                getattr(self, name).set_params(**{inner: value})
            else:
                setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in self.get_params(deep=False).items())
        return f"{type(self).__name__}({', '.join(settings)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.base import BaseEstimator

        return BaseEstimator().__sklearn_tags__()
