import importlib
import pkgutil
import sys
import time

import anyio

import benchmarks

names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if not module.name.startswith("_")]
for name in sys.argv[1:] or [name for name in names if name != "stress"]:
    if name not in names:
        sys.exit(f"There is no benchmark {name}. Choose from: {', '.join(names)}")
    began = time.monotonic()
    figures = anyio.run(importlib.import_module(f"benchmarks.{name}").measure)
    print(f"\n| {name}, in {time.monotonic() - began:.0f} s | |\n|---|--:|")
    for label, figure in figures.items():
        print(f"| {label} | {figure:,.{0 if figure >= 100 or figure == int(figure) else 1 if figure >= 10 else 2}f} |")
