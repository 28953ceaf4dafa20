"""The presets of `commands.allow`: entries that each stand for several programs."""

SHELL = "@shell"
SYSTEM_PACKAGES = "@system_packages"
PRESETS = (SHELL, SYSTEM_PACKAGES)

# Each is in the smallest Debian system. None is for networks or privileges.
SHELL_PROGRAMS = (
    *("bash", "env", "printenv", "xargs", "which", "timeout", "nohup", "sleep", "true", "false", "test"),
    *("ls", "find", "stat", "du", "df", "pwd", "basename", "dirname", "readlink", "realpath"),
    *("mkdir", "rmdir", "cp", "mv", "rm", "ln", "touch", "chmod", "mktemp", "mkfifo", "truncate", "dd"),
    *("cat", "tac", "head", "tail", "tee", "split", "echo", "printf", "yes", "seq", "expr", "numfmt"),
    *("grep", "egrep", "fgrep", "sed", "awk", "cut", "tr", "sort", "uniq", "shuf", "wc", "nl", "rev"),
    *("paste", "join", "comm", "diff", "cmp", "fold", "fmt", "expand", "iconv", "od", "base64"),
    *("tar", "gzip", "gunzip", "zcat", "md5sum", "sha1sum", "sha256sum", "sha512sum"),
    *("date", "id", "whoami", "uname", "nproc"),
)

PROGRAM_LIST = "/etc/fumehood-programs"
"""The file in a sandbox that lists the paths of the programs of `sandbox.system_packages`, one to a line."""
