"""An abstract interpreter that follows callers' data through a program in the intermediate representation.

It first walks what runs at start-up; objects made there live as long as the process. It then walks each entry point
as one caller. Data that the caller puts where every caller can reach it is tainted as stored, and stored data that
reaches a model or a user is an exposure: a flow from a source to a sink. A function's walk is kept as a summary,
which later calls reuse. An object is external if it comes from outside the scanned files.

Imports point one way, from `values` up to `run`. A part that must call back into the program's code does so through
the `Interpreter` protocol.
"""
