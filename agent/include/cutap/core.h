/* What all of cutap's C API shares. No function throws, and any thread may call any of them. */
#ifndef CUTAP_CORE_H
#define CUTAP_CORE_H

#include <stddef.h>
#include <stdint.h>

#define CUTAP_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum cutap_status {
  CUTAP_OK = 0,
  CUTAP_INVALID_ARGUMENT = 1,
  CUTAP_UNAVAILABLE = 2,   /* No driver, no such device, or a handle from before a fork. */
  CUTAP_OUT_OF_MEMORY = 3, /* Also: a bounded table or a budget is full. */
  CUTAP_DEVICE_ERROR = 4,
  CUTAP_DROPPED = 5, /* The capture was not made, and was counted. */
  CUTAP_TIMEOUT = 6,
  CUTAP_INTERNAL_ERROR = 7
} cutap_status;

/* The cause of this thread's last status other than CUTAP_OK. Valid until its next such status. */
CUTAP_API const char* cutap_last_error(void);

/* As in "0.1.0". */
CUTAP_API const char* cutap_version(void);

/* Flushes what is pending and records a clean end, as exit() does by itself. Call it before _exit() or exec.
 */
CUTAP_API void cutap_shutdown(void);

#ifdef __cplusplus
}
#endif

#endif /* CUTAP_CORE_H */
