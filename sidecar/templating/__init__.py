"""Finding, rendering and probing chat templates. Only the worker process imports transformers."""
