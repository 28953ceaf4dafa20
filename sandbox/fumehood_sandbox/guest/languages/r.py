"""The driver of an R cell. It keeps the global variables, the attached packages and simple options."""

from pathlib import Path

PROGRAM, PACKAGE = "Rscript", "r-base-core"

# Its environment's parent is base, so that no variable of a cell can stand in for one of these functions.
DRIVER = r"""
local(envir = new.env(parent = baseenv()), {
  files <- commandArgs(TRUE)[[1]]
  path <- function(name) file.path(files, name)
  put <- function(name, bytes) writeBin(bytes, path(name))
  options(warn = 1, device = function(...) {
    name <- sprintf("%.0f-%%04d.png", as.numeric(Sys.time()) * 1e6)
    grDevices::png(path(name), width = 800, height = 600, res = 110)
  })
  first_options <- options()

  if (file.size(path("state")) > 0) {
    saved <- file(path("state"), "rb")
    .libPaths(unserialize(saved))
    for (name in rev(unserialize(saved))) {
      try(suppressPackageStartupMessages(library(name, character.only = TRUE, warn.conflicts = FALSE)))
    }
    options(unserialize(saved))
    list2env(unserialize(saved), globalenv())
    close(saved)
    if (any(startsWith(names(globalenv()), ".__"))) methods::cacheMetaData(globalenv())  # For S4.
  }

  save_state <- function(...) {
    grDevices::graphics.off()
    now <- Filter(is.atomic, options())
    changed <- now[!mapply(identical, now, first_options[names(now)])]
    saved <- file(path("state"), "wb")
    for (part in list(.libPaths(), .packages(), changed, as.list(globalenv(), all.names = TRUE))) {
      serialize(part, saved, xdr = FALSE)
    }
    close(saved)
    put("folder", charToRaw(getwd()))
  }
  # A finalizer also runs after quit().
  options(fumehood.driver = environment())  # Or a collection could run it early.
  reg.finalizer(environment(), save_state, onexit = TRUE)

  top_level <- quote(eval(statement, globalenv()))
  describe <- function(kind, condition) {
    call <- conditionCall(condition)
    is_ours <- is.null(call) || identical(call, top_level) || identical(call[[1]], quote(parse))
    where <- if (is_ours) "" else paste0(" in ", deparse(call, nlines = 1))
    paste0(kind, where, ": ", conditionMessage(condition), "\n")
  }
  tryCatch(
    withCallingHandlers(
      {
        code <- readLines(path("cell"), warn = FALSE, encoding = "UTF-8")
        for (statement in parse(text = code, keep.source = FALSE)) {
          result <- withVisible(eval(statement, globalenv()))
          # From the global environment, where a cell's own methods of print are.
          if (result$visible) eval(quote(base::print(x)), list(x = result$value), globalenv())
        }
      },
      warning = function(condition) {
        if (getOption("warn") %in% 0:1) {
          cat(describe("Warning", condition), file = stderr())
          tryInvokeRestart("muffleWarning")
        }
      }
    ),
    error = function(condition) {
      parts <- lapply(c(class(condition)[[1]], conditionMessage(condition)[[1]]), charToRaw)
      put("error", c(parts[[1]], raw(1), parts[[2]], raw(1), charToRaw(describe("Error", condition)[[1]])))
    },
    interrupt = function(condition) NULL
  )
  invisible()
})
"""


def arguments(files: Path) -> list[str]:
    """Return the program's arguments."""
    return ["--vanilla", str(files / "driver"), str(files)]
