/** Returns the details of the checks that failed, by their names. */
export const failures = ({ checks }) =>
  Object.fromEntries(checks.flatMap(({ name, ok, detail }) => (ok ? [] : [[name, detail]])));
