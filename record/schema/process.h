#pragma once

#define CUTAP_SCHEMA "record/schema/process.def"
#include "record/schema/declare.inc"
