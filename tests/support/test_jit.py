"""Kernels where nothing can be cached."""

from numba.core import caching

from petlut.support.jit import kernel


def test_a_kernel_runs_with_no_writable_folder(monkeypatch):
    def refuse(_locator):
        raise PermissionError("read-only")

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert kernel(lambda x: x + 1)(1) == 2
