"""The functions of Windows that Ralph calls. Without their types, ctypes would cut handles down to 32 bits."""

import ctypes
import sys
from ctypes import c_void_p as POINTER
from ctypes.wintypes import BOOL, DWORD, HANDLE, LONG, LPCWSTR
from typing import Any

assert sys.platform == "win32"

_KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
_NT = ctypes.WinDLL("ntdll")


def _typed(function: Any, result: Any, *arguments: Any) -> Any:
    function.restype, function.argtypes = result, arguments
    return function


def checked(result: int) -> int:
    """Raises the last error of Windows if a function has returned 0 to say that it failed."""
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


CloseHandle = _typed(_KERNEL.CloseHandle, BOOL, HANDLE)

CreateEvent = _typed(_KERNEL.CreateEventW, HANDLE, POINTER, BOOL, BOOL, LPCWSTR)
OpenEvent = _typed(_KERNEL.OpenEventW, HANDLE, DWORD, BOOL, LPCWSTR)

AssignProcessToJobObject = _typed(_KERNEL.AssignProcessToJobObject, BOOL, HANDLE, HANDLE)
CreateJobObject = _typed(_KERNEL.CreateJobObjectW, HANDLE, POINTER, LPCWSTR)
IsProcessInJob = _typed(_KERNEL.IsProcessInJob, BOOL, HANDLE, HANDLE, POINTER)
QueryInformationJobObject = _typed(_KERNEL.QueryInformationJobObject, BOOL, HANDLE, DWORD, POINTER, DWORD, POINTER)
SetInformationJobObject = _typed(_KERNEL.SetInformationJobObject, BOOL, HANDLE, DWORD, POINTER, DWORD)
TerminateJobObject = _typed(_KERNEL.TerminateJobObject, BOOL, HANDLE, DWORD)

GetProcessTimes = _typed(_KERNEL.GetProcessTimes, BOOL, HANDLE, POINTER, POINTER, POINTER, POINTER)
OpenProcess = _typed(_KERNEL.OpenProcess, HANDLE, DWORD, BOOL, DWORD)
TerminateProcess = _typed(_KERNEL.TerminateProcess, BOOL, HANDLE, DWORD)
WaitForSingleObject = _typed(_KERNEL.WaitForSingleObject, DWORD, HANDLE, DWORD)
ResumeProcess = _typed(_NT.NtResumeProcess, LONG, HANDLE)
SuspendProcess = _typed(_NT.NtSuspendProcess, LONG, HANDLE)

GetConsoleMode = _typed(_KERNEL.GetConsoleMode, BOOL, HANDLE, POINTER)
SetConsoleMode = _typed(_KERNEL.SetConsoleMode, BOOL, HANDLE, DWORD)
SetThreadExecutionState = _typed(_KERNEL.SetThreadExecutionState, DWORD, DWORD)
GetProcessEnvironmentBlock = _typed(_NT.RtlGetCurrentPeb, POINTER)

SYNCHRONIZE = 0x100000
