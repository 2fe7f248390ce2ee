# TEMPORARY: see malcom.scorers.registry
from malcom.scorers.registry import Choice, identity, register
from malcom.scorers.registry import find as scorer_for

__all__ = ["Choice", "identity", "register", "scorer_for"]
