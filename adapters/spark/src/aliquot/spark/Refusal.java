package aliquot.spark;

/** A "no" to a request. The message is for the user, and the code is the socket API's. */
final class Refusal extends Exception {
  private static final long serialVersionUID = 1;

  private final String code;

  Refusal(String code, String message) {
    super(message);
    this.code = code;
  }

  Refusal(String message) {
    this("invalid", message);
  }

  /** Whether the lease that the request named is no more. */
  boolean leaseIsGone() {
    return code.equals("ended") || code.equals("unknown_lease");
  }
}
