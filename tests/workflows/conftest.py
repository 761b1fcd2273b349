from stores import name

__all__ = ["name"]
