"""How a check fails."""


def require(holds: object, what: str) -> None:
    if not holds:
        raise AssertionError(f"The contract is broken: {what}.")
