# The checks of the C kernel. Each file here joins them by its name:
#   checkasm_NAME.c  a program that calls vector routines beside their C twins
#   fuzzer_NAME.c    an entry point for libFuzzer, whose first inputs seeds_NAME.py writes

FUZZ_SECONDS ?= 10
FUZZ_SEED ?= 1
OUT := build/fuzz

CHECKASM := $(patsubst tests/fuzz/%.c,%,$(wildcard tests/fuzz/checkasm_*.c))
FUZZERS := $(patsubst tests/fuzz/fuzzer_%.c,%,$(wildcard tests/fuzz/fuzzer_*.c))
HEADERS := $(filter %.h,$(KERNEL)) $(wildcard tests/fuzz/*.h)
BINDINGS := $(shell grep -l '<Python.h>' $(filter %.c,$(KERNEL)))
LIBRARY := $(filter-out $(BINDINGS),$(filter %.c,$(KERNEL)))

C_FLAGS := -std=gnu11 -ffp-contract=off -Wall -Wextra -Werror -Iraydata/media/native
PYTHON_FLAGS = -DPy_LIMITED_API=0x030B0000 \
	-isystem $(shell $(BIN)/python -c "import sysconfig; print(sysconfig.get_path('include'))")

# Each toolchain has a folder under $(OUT).
ARM := arm-gcc arm-clang arm-sanitized
COMPILE.sanitized := clang -g1 -O2 -fPIC -fsanitize=address,undefined,fuzzer-no-link \
	-fno-sanitize-recover=all -fno-sanitize-coverage=trace-cmp
COMPILE.arm-gcc := aarch64-linux-gnu-gcc -O3 -static
COMPILE.arm-clang := clang --target=aarch64-linux-gnu -O3 -static
COMPILE.arm-sanitized := aarch64-linux-gnu-gcc -g1 -O1 -fsanitize=address,undefined \
	-fno-sanitize-recover=all
QEMU := ASAN_OPTIONS=detect_leaks=0 qemu-aarch64 -L /usr/aarch64-linux-gnu

objects = $(patsubst %.c,$(OUT)/$1/%.o,$2)

define toolchain
$(OUT)/$1/%.o: %.c $(HEADERS)
	@mkdir -p $$(@D)
	@$(CCACHE) $(COMPILE.$1) $(C_FLAGS) $$(if $$(filter $$<,$(BINDINGS)),$$(PYTHON_FLAGS)) -c $$< -o $$@

$(OUT)/$1/checkasm_%: $(call objects,$1,tests/fuzz/checkasm_%.c tests/fuzz/check.c $(LIBRARY))
	@$(COMPILE.$1) $$^ -lm -o $$@

$(OUT)/$1/replay_%: $(call objects,$1,tests/fuzz/fuzzer_%.c tests/fuzz/replay.c tests/fuzz/check.c $(LIBRARY))
	@$(COMPILE.$1) $$^ -lm -o $$@
endef
$(foreach name,sanitized $(ARM),$(eval $(call toolchain,$(name))))

$(OUT)/sanitized/fuzzer_%: $(call objects,sanitized,tests/fuzz/fuzzer_%.c tests/fuzz/check.c $(LIBRARY))
	@$(COMPILE.sanitized) -fsanitize=fuzzer $^ -lm -o $@

$(OUT)/sanitized/kernel.so: $(call objects,sanitized,$(BINDINGS) $(LIBRARY))
	@$(COMPILE.sanitized) -shared -shared-libasan $^ -lm -o $@

$(OUT)/seeds/%: tests/fuzz/seeds_%.py tests/fuzz/baseline.py | .venv/installed
	rm -rf $@
	$(BIN)/python $< $@

$(OUT)/%.hashes: $(OUT)/sanitized/replay_% $(OUT)/seeds/%
	$< $(OUT)/seeds/$*/* > $@

.SECONDARY:
.DELETE_ON_ERROR:
.PHONY: lint-c fuzz arm

lint-c: .venv/installed
	clang-format --dry-run -Werror $(KERNEL) tests/fuzz/*.[ch]
	for compiler in $(CC) clang; do \
		$$compiler $(C_FLAGS) $(PYTHON_FLAGS) -O3 -shared -fPIC $(filter %.c,$(KERNEL)) -o /dev/null || exit; \
	done

fuzz: $(CHECKASM:%=run-%) $(FUZZERS:%=fuzz-%) fuzz-bindings

run-checkasm_%: $(OUT)/sanitized/checkasm_%
	$<

fuzz-%: $(OUT)/sanitized/fuzzer_% $(OUT)/seeds/%
	@mkdir -p $(OUT)/corpus/$*
	$< $(OUT)/corpus/$* $(OUT)/seeds/$* -seed=$(FUZZ_SEED) -max_total_time=$(FUZZ_SECONDS) \
		-entropic_scale_per_exec_time=1 -timeout=20 -verbosity=0 -artifact_prefix=$(OUT)/

# Python has no sanitizer of its own. Large allocations fail here, which the kernel must survive.
fuzz-bindings: $(OUT)/sanitized/kernel.so | .venv/installed
	LD_PRELOAD=$$(clang -print-file-name=libclang_rt.asan-$$(uname -m).so) PYTHONMALLOC=malloc \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:max_allocation_size_mb=64 \
		$(BIN)/python tests/fuzz/bindings.py $< $(FUZZ_SECONDS) $(FUZZ_SEED)

arm: $(CHECKASM:%=arm-%) $(FUZZERS:%=arm-replay_%)

arm-checkasm_%: $(foreach name,$(ARM),$(OUT)/$(name)/checkasm_%)
	for program in $^; do $(QEMU) $$program || exit; done

# A fuzzer's seeds must give the same bytes as on this machine.
arm-replay_%: $(OUT)/%.hashes $(foreach name,$(filter-out arm-sanitized,$(ARM)),$(OUT)/$(name)/replay_%)
	for program in $(filter-out $<,$^); do $(QEMU) $$program $(OUT)/seeds/$*/* | diff $< - || exit; done
