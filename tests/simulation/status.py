"""How a call fails."""

from enum import IntEnum


class Status(IntEnum):
    """The runtime's cudaError_t and the driver's CUresult agree on these numbers."""

    InvalidValue = 1
    MemoryAllocation = 2
    InitializationError = 3
    InsufficientDriver = 35
    DevicesUnavailable = 46
    NoDevice = 100
    InvalidDevice = 101
    DeviceUninitialized = 201
    InvalidResourceHandle = 400
    IllegalState = 401
    SymbolNotFound = 500
    NotReady = 600
    IllegalAddress = 700
    SystemDriverMismatch = 803
    StreamCaptureUnsupported = 900
    StreamCaptureInvalidated = 901
    Unknown = 999


class CudaError(Exception):
    """Makes an entry point return `status`, as CUDA would. Any other exception is a defect, and fails the test."""

    def __init__(self, status: int):
        super().__init__(Status(status).name)
        self.status = status
