/* A plugin for qemu-user 7. At each system call MARK it prints the instructions since the last. */
#include <stdint.h>
#include <stdio.h>

enum { MARK = 0x7777, INLINE_ADD = 0 };

/* Debian ships no header for these. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, void (*)(uint64_t, unsigned, int64_t));
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int op, void *total, uint64_t amount);
size_t qemu_plugin_tb_n_insns(void *block);

int qemu_plugin_version = 1;
static uint64_t executed;

static void on_translation(uint64_t plugin, void *block) {
    size_t length = qemu_plugin_tb_n_insns(block);
    qemu_plugin_register_vcpu_tb_exec_inline(block, INLINE_ADD, &executed, length);
}

static void on_system_call(uint64_t plugin, unsigned cpu, int64_t number) {
    if (number != MARK) return;
    dprintf(1, "%lu\n", executed);
    executed = 0;
}

int qemu_plugin_install(uint64_t plugin, const void *info, int count, char **arguments) {
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(plugin, on_system_call);
    return 0;
}
