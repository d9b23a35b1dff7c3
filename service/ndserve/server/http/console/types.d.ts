// The server's answers as the console reads them, and the types that its modules share.
// docs/http.md describes the keys.

/** What `fill` and `h` take as children. */
type Content = Node | string | false | null | undefined | Content[];

type Shape = number[];

/** Parameters that are undefined are left out. */
type Query = Record<string, string | number | undefined>;

interface Input {
  name: string;
  dtype: string;
  shape: Shape;
  example_shape: Shape | null;
  kind: "array" | "picture" | "text" | "file";
  optional: boolean;
  also_accepts?: Shape[];
  vocabulary?: number;
  time_axis?: number;
}

interface Output {
  name: string;
  dtype: string;
  shape: Shape;
  example_shape: Shape | null;
  kind: "array" | "classes" | "boxes";
  activation: string | null;
  time_axis?: number;
}

interface Layer {
  name: string;
  type: string;
  inputs: string[];
  shape: Shape;
  parameters: number;
}

interface Column {
  name: string;
  dtype: string;
  takes_gaps: boolean;
  categories: (string | number)[] | null;
}

/** A model's metadata. `picked` is the version that the user chose, if any. */
interface Model {
  name: string;
  version: string;
  picked?: string;
  revision: string;
  tasks: string[];
  device: string;
  cpu_layers: string[];
  format: string;
  weights_dtype: string | null;
  compute_dtype: string | null;
  parameters: number | null;
  batching: boolean;
  batching_refusal: string | null;
  optimizations: string[];
  optimization_bytes: number;
  inputs: Input[];
  outputs: Output[];
  layers: Layer[];
  scaling: Record<string, Record<string, string>>;
  labels: string[] | null;
  settings: Record<string, { value: unknown; source: string }>;
  refusals: Record<string, string>;
  ignored: string[];
  transform: string | null;
  detector: { threshold: number } | null;
  image: {
    input: string;
    mask: string | null;
    width: number;
    height: number;
    channels: string;
    channels_last: boolean;
    resize: string;
  } | null;
  text: {
    max_tokens: number;
    prompts: Record<string, string>;
    default_prompt: string | null;
    words?: object;
  } | null;
  table: {
    columns: Column[];
    features: string[] | null;
    example: Record<string, string | number> | null;
  } | null;
}
