from tests.collection.conftest import out, quick_retries, toy  # noqa: F401
