"""What fedken raises. Ctrl-C raises KeyboardInterrupt as usual."""


class FedkenError(Exception):
    """Any failure. Its message names the cause and what to do."""


class InputError(FedkenError, ValueError):
    """The data, the settings or a path is at fault."""


class MachineError(FedkenError, OSError):
    """The machine failed, as with a full disk or a broken download."""
