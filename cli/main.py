"""The `twinloop` command. Each command imports what it needs only when it runs, so that starting is quick."""

import os
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import twinloop
from twinloop.cli import fit, rig, run, sweep, viewing
from twinloop.cli.errors import explain
from twinloop.cli.printing import note

_INTERRUPTED = 130


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            note("Interrupted.")
            raise typer.Exit(_INTERRUPTED) from None
        except Exception as error:
            # Typer's own exits and usage errors carry their exit code.
            if (
                ctx.params["traceback"]
                or hasattr(error, "exit_code")
                or isinstance(error, typer.Abort | BrokenPipeError)
            ):
                raise
            note(f"Error: {explain(error)}")
            raise typer.Exit(1) from None


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"twinloop {twinloop.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    traceback: Annotated[bool, typer.Option("--traceback", help="Show where an error came from.")] = False,
) -> None:
    """Block-diagram co-simulation for smart-material actuators and robots."""


app.command("list")(run.list_scenarios)
app.command()(run.run)
app.command("sweep")(sweep.command)
app.command()(fit.fit)
app.command()(viewing.show)
app.command()(viewing.plot)
app.command()(viewing.export)
app.command()(viewing.diagram)
app.command()(viewing.blocks)
app.add_typer(rig.app, name="rig")


def main() -> None:
    """Run the command line."""
    # The matrices here are small, and on a busy machine BLAS's threads spin against each other for minutes.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    app(prog_name="twinloop")
