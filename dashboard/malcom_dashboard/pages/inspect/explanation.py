# TEMPORARY
# ruff: noqa
def explain(*_, **__):
    pass
