"""A small project and a scripted day's work on it, which give every view something to show."""

import json
import shlex

from e2e.console import ask_to_run, edit, thought, tool_call, update

PAGE = """\
<!doctype html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Fern</title>
<style>
  body { margin: 0; padding: 40px 32px; background: #f4f1e8; color: #22301f;
         font: 15px/1.5 Inter, system-ui, sans-serif; }
  h1 { margin: 28px 0 4px; font-size: 32px; letter-spacing: -1px; }
  li { display: flex; align-items: center; gap: 14px; margin: 12px 0; padding: 16px;
       border-radius: 16px; background: #fff; }
  li::before { content: ""; width: 40px; height: 40px; border-radius: 80% 0; background: #7fae6b; }
  li:nth-child(2n)::before { background: #3f7350; }
  ul { margin: 28px 0; padding: 0; } div { flex: 1; } small { display: block; color: #66735f; }
  span { padding: 4px 12px; border-radius: 20px; background: #edf1e6; font-size: 13px; }
  .due { background: #c8552b; color: #fff; }
</style>
<b>fern</b>
<h1>Two plants are thirsty</h1>
<small>The rest can wait until the weekend.</small>
<ul></ul>
<script type="module">
  import { byThirst } from "./plants.js";
  const plants = [["Snake plant", "Bedroom", 9], ["Basil", "Kitchen", 0], ["Pothos", "Hall", 4],
    ["Monstera", "Living room", -2], ["Fiddle-leaf fig", "Study", 3]];
  for (const p of byThirst(plants.map(([name, room, daysLeft]) => ({ name, room, daysLeft })))) {
    const when = p.daysLeft > 0 ? `<span>In ${p.daysLeft} days` : "<span class=due>Water today";
    document.querySelector("ul").innerHTML +=
      `<li><div><b>${p.name}</b><small>${p.room}</small></div>${when}</span>`;
  }
</script>
"""
OLD = "export function byThirst(plants) {\n  return plants;\n}\n"
NEW = OLD.replace("plants;", "plants.toSorted((a, b) => a.daysLeft - b.daysLeft);")
CALL_THE_MODEL = (
    'curl -s -o /dev/null "$ANTHROPIC_BASE_URL/v1/messages" -H "x-api-key: $ANTHROPIC_API_KEY" '
    """-H 'content-type: application/json' -d '{"model": "large"}'"""
)
SORT = "Put the plants that need water at the top of the list"
SHIP = "Looks good. Commit it and push."
EXPLAIN = "Explain how the watering schedule works"
ANSWER = """\
## The schedule

Each plant has `daysLeft`, which counts down **once a day**:

1. Watering sets it to the plant's interval.
2. At zero the plant is *due*.
   - It stays due until you water it.

| Plant | Interval | Days left |
| --- | ---: | ---: |
| Basil | 2 | 0 |
| Pothos | 7 | 4 |

```js
// A plant is due on the day itself, too.
export const isDue = (plant) => plant.daysLeft <= 0 && plant.room !== "Garden";
```

> Sorting uses [toSorted](https://example.test/toSorted), which leaves the list alone.
"""


def _plan(done):
    steps = ("Find where the list is built", "Sort by days left", "Run the tests")
    statuses = ["completed"] * done + ["in_progress", "pending", "pending"]
    entries = [{"content": c, "status": s} for c, s in zip(steps, statuses, strict=False)]
    return update("plan", entries=entries)


def _form(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)[:1]}


SCENES = {
    SORT: [
        thought("The list comes from plants.js, so the order belongs there."),
        tool_call("Read plants.js", "read", OLD),
        ["shell", f"printf %s {shlex.quote(NEW)} > plants.js"],
        edit("plants.js", OLD, NEW),
        tool_call("npm test", "execute", "\x1b[32m✓\x1b[0m 12 tests passed \x1b[2m(0.4 s)\x1b[0m"),
        ["say", "The list is now sorted by `daysLeft`, so **thirsty plants come first**."],
    ],
    SHIP: [ask_to_run('git commit -am "Sort by thirst" && git push', "Commit and push")],
    EXPLAIN: [
        ["shell", CALL_THE_MODEL],
        _plan(0),
        tool_call("grep -rn daysLeft", "search", "plants.js:2"),
        tool_call("npm run docs", "execute", "\x1b[31mMissing script: docs", status="failed"),
        _plan(2),
        ["say", ANSWER],
        [
            "elicit",
            "How should I remind you?",
            _form(
                hour={"type": "integer", "title": "At which hour"},
                by={"type": "string", "title": "By", "enum": ["Mail", "Notification"]},
                weekends={"type": "boolean", "title": "At weekends too"},
            ),
        ],
    ],
}


def write_project(folder):
    (folder / "index.html").write_text(PAGE)
    (folder / "plants.js").write_text(OLD)
    (folder / "photos").mkdir()
    (folder / "scenes.json").write_text(json.dumps(SCENES))
