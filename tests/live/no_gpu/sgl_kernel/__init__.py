"""Stands in for SGLang's GPU kernels, which its CPU engine imports and never calls."""

import sys
from importlib.machinery import ModuleSpec


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return _Kernel()


class _Kernel:
    def __getattr__(self, name):
        return __getattr__(name)

    def __call__(self, *args, **kwargs):
        raise NotImplementedError("this machine has no GPU kernels")


class _Submodules:
    """Makes each submodule a package like this one."""

    def find_spec(self, name, *_):
        return ModuleSpec(name, self, is_package=True) if name.startswith(f"{__name__}.") else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = __getattr__


sys.meta_path.append(_Submodules())
