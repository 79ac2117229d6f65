def library_of(value: object) -> str:
    return type(value).__module__.partition(".")[0].removesuffix("lib").removesuffix("_cuda")
