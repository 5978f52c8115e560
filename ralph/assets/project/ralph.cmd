@echo off
rem Works the prd.json beside this script, with the copy of Ralph beside it.
rem Usage: ralph.cmd [N] [options of `ralph run`]    N: at most this many iterations (10)
setlocal

rem A number in front of the options becomes the value of --max-iterations.
set "iterations=10"
set "first=%~1-"
for %%d in (0 1 2 3 4 5 6 7 8 9) do if "%first:~0,1%"=="%%d" set "iterations="

rem Without Python, `python` only opens the Microsoft Store. With pyenv it is a batch file, hence `call`.
set "python=python"
call python -c "" >nul 2>nul
if errorlevel 1 set "python=py -3"

%python% "%~dp0ralph" run "%~dp0prd.json" --workspace "%~dp0..\.." --max-iterations %iterations% %*
exit /b %errorlevel%
