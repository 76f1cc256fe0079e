"""Export, and the runtime from Python. Importing a file of rules registers them."""

from voxact._graph import channel_rules, column_rules, composite_rules, torch_rules  # noqa: F401
