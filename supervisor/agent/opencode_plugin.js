// opencode asks about each program in a shell line, but for cd and its kin. So it would run a line
// such as `> file`, which empties the file, unasked. This puts a program in front of such a line.

const BEGINS_WITH_PROGRAM = /^\s*([A-Za-z./][\w./-]*) +[^\s=(]/;
const NO_PROGRAMS =
  /^(cd|chdir|pushd|popd|(push|pop|set)-location|export|declare|typeset|local|readonly|unset|unsetenv|if|for|select|while|until|case|function|time)$/;

export const AskAboutRedirections = async () => ({
  /** @param {{tool: string}} call @param {{args: {command: string}}} input */
  "tool.execute.before": async ({ tool }, { args }) => {
    if (tool !== "bash" || !String(args.command).includes(">")) return;
    const first = BEGINS_WITH_PROGRAM.exec(args.command)?.[1];
    if (!first || NO_PROGRAMS.test(first)) args.command = `true; ${args.command}`;
  },
});
