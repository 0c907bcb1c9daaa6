// Finding NVIDIA's functions without passing through our own dlsym.
#pragma once

namespace cutap::device {

using DlsymFunction = void* (*)(void*, const char*);

// The C library's dlsym. Safe to call before any constructor has run.
DlsymFunction real_dlsym();

// Null if there is none. Leaves no dlerror() behind, which Triton would take for its own.
void* find_symbol(void* handle, const char* name);

// Whether `address` lies in the library that holds this code.
bool is_own_address(const void* address);

}  // namespace cutap::device
