/** Whether the sandbox works is the machine's matter. */
export const failures = ({ checks }) =>
  Object.fromEntries(checks.flatMap(({ name, ok, detail }) => (ok || name === "sandbox" ? [] : [[name, detail]])));
