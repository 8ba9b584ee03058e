// Preloaded into the benchmark, this makes every library see a Zen 3, which has AVX2 but no AVX-512.
// Several peers have no setting for that. It needs Linux and a processor with `cpuid_fault`.

#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define ZEN_3_SIGNATURE 0xa00f11

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer_cpuid(int number, siginfo_t *fault, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const unsigned char *instruction = (const unsigned char *)registers[REG_RIP];
    if (fault->si_code != SI_KERNEL || instruction[0] != 0x0f || instruction[1] != 0xa2) {
        signal(number, SIG_DFL);
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    // The masks are the feature bits of AVX-512, and of the extensions that came with it.
    if (leaf == 7 && subleaf == 0) b &= ~0xdc230000u, c &= ~0x5942u, d &= ~0x80010cu;
    if (leaf == 7 && subleaf == 1) a &= ~0x30u;
    if (leaf == 1) a = ZEN_3_SIGNATURE;
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0) != 0) {
        perror("cannot hide AVX-512");
        exit(1);
    }
}
