from kernelmatch.backends.base import Backend

DeviceMemory = Backend
