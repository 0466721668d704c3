// What the supervisor sends, as docs/reference.md describes it. Only the type checker reads this.

/** JSON whose shape the reader checks, or the reference promises. */
// biome-ignore lint/suspicious/noExplicitAny: An agent may send anything here.
type Json = any;

type Child = Node | string | false | null | undefined;

interface LogEvent {
  seq: number;
  time: string;
  conversationId: string | null;
  interactionId: string | null;
  kind: "prompt" | "steer" | "update" | "output" | "question" | "answer" | "notice" | "end";
  data: Json;
}

interface Question {
  id: string;
  kind: "permission" | "input" | "tool_call" | "host" | "publish";
  title: string;
  detail: string;
  options: { id: string; label: string }[];
  conversationId: string | null;
  interactionId: string | null;
  expiresAt: string;
  schema?: Json;
  automatic?: boolean;
}

interface Interaction {
  interactionId: string;
  state: string;
  input?: string;
  startedAt?: string;
  conversationId?: string;
  excerpt?: string;
  phase?: "queued" | "running" | "waiting";
}

interface Choice {
  id: string;
  name: string;
  asks?: boolean;
}

interface Conversation {
  conversationId: string;
  title: string | null;
  agent: string;
  awake: boolean;
  branch: string | null;
  target?: string;
  diskBytes?: number;
  keptAt?: string;
  publishedAt?: string;
  url?: string;
  actsUnasked?: boolean;
  createdAt: string | null;
  closedAt?: string;
  reported?: Reported;
  lastInteraction: Interaction | null;
  mode?: string | null;
  model?: string | null;
  modes?: Choice[];
  models?: Choice[];
}

interface Reported {
  context?: { used: number; size: number };
  cost?: { amount: number; currency: string };
  limits?: { name: string; status: string; used?: number; resetsAt?: string }[];
}

interface LineComment {
  path: string;
  line?: number;
  quote: string;
  text: string;
}

/** What has been put together for the agent. */
interface Said {
  input: string;
  files: File[];
  comments: LineComment[];
}

interface Trouble {
  id: string;
  conversationId: string | null;
  at: string;
  text: string;
  log: string[];
}

interface Overview {
  troubles: Trouble[];
  stateDir: string;
  mcpUrl: string;
  needs: string[];
  agent: {
    kind: string;
    state: string;
    pid: number | null;
    restarts: number;
    error: string | null;
    sandbox: { enabled: boolean; reason?: string };
    warnings: string[];
  };
  views: { name?: unknown; port: number; conversationId?: string | null }[];
  origins: string | null;
  log: string[];
  interactions: Interaction[] | null;
  links: boolean;
  viewsAreOpen: boolean;
  setup: {
    preset: string | null;
    presets: string[];
    repository: boolean;
    heartbeat: number;
    sleeps: boolean;
    workspace: boolean;
    services: boolean;
    network: boolean;
    servers: boolean;
  };
}

/** A place in the console, as its URL's fragment names it: `#/name/rest?query`. */
interface Place {
  name: string;
  rest: string;
  query: URLSearchParams;
}

/** Draws a place. The signal tells it when the user has left. */
type View = (signal: AbortSignal, place: Place) => HTMLElement;
