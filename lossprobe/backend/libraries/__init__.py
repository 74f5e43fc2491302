"""The built-in backends' functions, one file for each library.

A function imports what it needs in its body and nothing from this package, because it runs in other environments and
is pasted into reproducers. Its keyword arguments are its `options`.
"""
