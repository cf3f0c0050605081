export interface Clock {
  wallMs(): number;
  /** Since boot, so that two runs of the agent can compare it. */
  monotonicMs(): number;
}
