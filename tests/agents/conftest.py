from tests.support.hosted import hosted

__all__ = ["hosted"]
