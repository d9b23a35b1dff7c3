// What the modules of the view "Try it" pass to each other.

/** What the user gave for one input, or for all of them if it has no `name`. */
interface Part {
  name?: string;
  body: string | File;
  /** Its media type. */
  type: string;
  /** The page made this file, so it is not on the user's disk. */
  unsaved?: boolean;
}

/** What a source gives. Texts also name their task, and a reranker's have a query. */
interface Given {
  parts: Part[];
  task?: string;
  texts?: string[];
  query?: string;
  prompt?: string;
}

interface Call extends Given {
  task: string;
  parameters: Query;
  /** A form has no `type`, since the browser writes that. */
  request: { body: string | File | FormData; type?: string };
}

/** Runs the model on what `read` gives, or with null clears the answer. */
type Submit = (read: (() => Given | Promise<Given>) | null) => void;

type Source = (model: Model, submit: Submit) => HTMLElement;

type Cell = number | string | boolean | null;

interface NDArray {
  dtype: string;
  shape: Shape;
  data: unknown;
}

/** The values are flat and in C order. */
interface FlatValues {
  shape: Shape;
  values: Cell[];
}

interface RankedClass {
  label: string;
  class: number;
  score: number | null;
}

interface Box {
  label: string;
  class: number;
  confidence: number;
  probability: number;
  box: number[];
}

interface Thumbnail {
  width: number;
  height: number;
  url: string;
}

interface Preview {
  picture: Thumbnail;
  input: Thumbnail;
}

/** Each task's answer has only its own keys. */
interface Answer {
  outputs: Record<string, NDArray>;
  top?: Record<string, RankedClass[][]>;
  classes: RankedClass[][];
  detections: Box[][];
  embeddings: NDArray;
  results: { index: number; relevance_score: number }[];
  truncated?: number[];
  filtered?: number[];
}

/** Something that can be explained, and the words for it. */
interface Target {
  parameters: Query;
  text: string;
}

/** Some columns of the results, which are only worked out when they are saved. */
interface Columns {
  headings: string[];
  count: number;
  rowAt: (row: number) => Cell[];
}

/** An answer as the page shows it. */
interface Shown {
  content: Content;
  results: Columns[];
  targets?: Target[];
}
