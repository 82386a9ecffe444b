# shellcheck shell=bash
# The checks of `./dev lint`.

PRODUCT=(common gagent hagent dagent cli)

pinned() { command -v "$1-14" || echo "$1"; }

check_format() {
    find "${PRODUCT[@]}" bench tests -name '*.[ch]' -print0 | xargs -0 "$(pinned clang-format)" --dry-run -Werror
}

# Not the tests: the analyzer does not know that a failed cmocka assertion ends one. Nor aws_lc/, for which
# that library would have to be fetched.
check_tidy() {
    find "${PRODUCT[@]}" bench -name '*.c' -not -path '*/aws_lc/*' -print0 |
        xargs -0 -n 4 -P "$CORES" "$(pinned clang-tidy)" -p build --quiet 2>&1 | sed -E '/^[0-9]+ warnings? generated/d'
}

# Each program's folder includes only itself and common/, and common/ includes none of them.
check_layers() {
    local -A also=([cli]='|hagent/certs') # `cssl check` loads certificates exactly as an HAgent does
    local folder include='#[[:space:]]*include[[:space:]]*' status=0
    for folder in "${PRODUCT[@]}"; do
        if grep -rnE "$include(\"|<(\.\.|cli|[dgh]agent)/)" --include='*.[ch]' "$folder" |
            grep -vE "$include\"(common|$folder${also[$folder]:-})(/[a-z0-9_]+)+\.h\""; then
            echo "$folder/ may include only itself and common/, by a path from the root"
            status=1
        fi
    done
    return $status
}

# No folders include each other, directly or by way of others. A main.c stands above all of its program's folders.
check_cycles() {
    grep -roE '^#include "[a-z0-9_/]+/' --include='*.[ch]' --exclude=main.c "${PRODUCT[@]}" |
        sed -E 's,/[^/]*:#include ", ,; s,/$,,' | sort -u | tsort >/dev/null
}

check_shell() {
    local scripts
    mapfile -t scripts < <(find . \( -path './build*' -o -name .git \) -prune -o -name '*.sh' -print)
    shellcheck -x dev .ci/run deploy/debian/* deploy/completion/*.bash "${scripts[@]}"
}

lint_all() {
    step "Layers" check_layers
    step "Include cycles" check_cycles
    step "clang-format" check_format
    step "ruff format" ruff format --check
    step "ruff check" ruff check
    step "mypy" mypy
    step "shellcheck" check_shell
    step "clang-tidy" check_tidy
}
